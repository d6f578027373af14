"""Requests through a gateway, and what their replies prove. No Django here, so `saltern check` runs anywhere."""

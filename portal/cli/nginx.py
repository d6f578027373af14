from gateway.nginx import command

__all__ = ["command"]

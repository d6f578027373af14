"""What is handed to auditors: statements of what software cannot test, and signed evidence packs.

`pack` builds one. `manifest` and `offline` define and check its format, and import nothing of Django.
"""

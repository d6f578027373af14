from tests.audit.vault_marks import worker

__all__ = ["worker"]

class DeliveryError(Exception):
    """One attempt failed. The message is shown in the outbox, so it holds neither an address nor a secret."""

    def __init__(self, cause: str, *, final: bool = False, personal: bool = False) -> None:
        super().__init__(cause)
        #: The receiver has said that trying again is useless.
        self.final = final
        #: The fault is with this recipient, and says nothing of other mail.
        self.personal = personal

class DeliveryError(Exception):
    """One attempt failed. The message is shown in the outbox, so it holds neither an address nor a secret."""

    def __init__(self, cause: str, *, final: bool = False, personal: bool = False) -> None:
        super().__init__(cause)
        #: The failure is permanent, so there is no retry.
        self.final = final
        #: The failure concerns this recipient only.
        self.personal = personal

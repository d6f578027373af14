from django import forms

#: Room for the whole mail that brought the checkpoint.
CHECKPOINT_LENGTH = 20_000


class CheckpointForm(forms.Form):
    checkpoint = forms.CharField(
        label="A checkpoint that you kept",
        required=False,
        max_length=CHECKPOINT_LENGTH,
        widget=forms.Textarea(attrs={"rows": 3, "spellcheck": "false", "placeholder": "saltern-checkpoint-1 …"}),
        help_text="Paste the line, or the whole mail. It shows a rewritten chain even if Vault was altered too.",
    )

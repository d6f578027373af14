from django import forms

from tenants.imports.encodings import ENCODINGS
from tenants.imports.exporting import DOWNLOADS
from tenants.imports.sheets import MAX_BYTES, MAX_ROWS
from web.forms import ReasonField


class UploadForm(forms.Form):
    file = forms.FileField(
        label="Spreadsheet",
        allow_empty_file=True,
        help_text=f"CSV or Excel (.xlsx), up to {MAX_BYTES >> 20} MB and {MAX_ROWS:,} rows.",
    )
    sheet = forms.CharField(required=False, max_length=100, help_text="Where several sheets list tenants.")
    encoding = forms.ChoiceField(
        required=False,
        choices=[("", "Detect"), *ENCODINGS.items()],
        help_text="Where accents in a CSV file come out wrong.",
    )


class ConfirmForm(forms.Form):
    kept = forms.RegexField(r"\A[a-z0-9]{32}\Z", widget=forms.HiddenInput)
    previewed = forms.CharField(max_length=64, widget=forms.HiddenInput)
    reason = ReasonField(
        required=False, help_text="Kept in the change records, which each tenant's own people can read."
    )


class ExportForm(forms.Form):
    format = forms.ChoiceField(required=False, choices=[(kind, kind) for kind in DOWNLOADS])

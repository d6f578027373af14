"""The register to and from spreadsheets.

A file goes through `files` (bytes to sheets), `table` (a sheet to rows of values), `planning` (rows to what would
happen) and `applying`. Only the last step writes, or holds the writers' lock. `exporting` is the way back.
"""

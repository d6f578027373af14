from django.core.management import call_command


def test_the_migrations_are_up_to_date_with_the_models(db, capsys):
    call_command("makemigrations", check=True, dry_run=True)

    assert "No changes detected" in capsys.readouterr().out

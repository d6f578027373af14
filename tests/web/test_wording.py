import pytest
from django.core.exceptions import ValidationError

from usage.templatetags.figures import counted


def test_a_noun_agrees_with_the_number_as_it_is_shown():
    assert [counted(value, "error") for value in (0, 1.07, 2)] == ["0 errors", "1 error", "2 errors"]


def test_a_refused_item_of_a_list_is_named(cast):
    with pytest.raises(ValidationError, match="“not a slug!”: "):
        cast.request(never_share=["bravo", "not a slug!"])

from django import template

from tenants.queries import moves

register = template.Library()
register.simple_tag(moves.warnings_for, name="move_warnings")
register.simple_tag(moves.hold_for, name="move_hold")

from usage import actions, queries
from web.operations import Operation


class AcknowledgeAlert(Operation):
    """Say what you found or will do. The alert stays open until its cause has gone."""

    action = actions.acknowledge_alert
    queryset = queries.alerts_for
    subject_permission = actions.can_acknowledge
    title, submit = "Acknowledge: {subject}", "Acknowledge"
    done = "The alert is acknowledged."
    intro = "{subject.summary} {doc}"

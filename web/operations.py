"""An operation offers an action to people and programs. Its page and its API route are both made from it."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.response import TemplateResponse
from django.urls import reverse
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods
from drf_spectacular.utils import extend_schema
from rest_framework import decorators, serializers, views
from rest_framework.response import Response

from web import idempotency
from web.api import Input, ReasonInput
from web.forms import add_errors, form_for, posted

Reply = type[serializers.BaseSerializer] | None

MAX_AFFECTED_NAMED = 50
#: Beyond those named. Counting them all would make the page slower with every tenant.
MAX_AFFECTED_COUNTED = 500


class Operation:
    """A subclass's docstring introduces the page and describes the API route."""

    #: Called as `action(subject, actor=user, **values)`, or without the subject if there is none.
    action: ClassVar[Any] = None
    #: The API's body. The page's form is made from it. None for an operation that takes nothing.
    input: ClassVar[type[Input] | None] = ReasonInput
    #: Where the URL's arguments find the subject: a queryset, or a function that gives one for the user.
    queryset: ClassVar[Any] = None
    #: `rule(user)`, asked before the subject is looked for, and `rule(user, subject)`, asked after. They refuse
    #: early, so that nobody fills in a form in vain. The action still decides, under the lock. An
    #: `audited_action` brings its own, so name one only for another kind of action, or to refuse before the lookup.
    permission: ClassVar[Any] = None
    subject_permission: ClassVar[Any] = None
    #: True if the action may lead to an `urgent_transaction` and is not one itself.
    urgent = False

    #: The page's heading, button and success message. Each is formatted with `subject`.
    title = submit = done = ""
    #: The page's introduction, formatted with `subject` and with the docstring as `doc`.
    intro = "{doc}"
    danger = False
    #: Leads the list of those whom `affected` gives. Without it the page has no such list.
    impact = ""
    template = "web/form.html"
    #: The name of the URL to go back to. By default that is the subject's own page.
    back = ""
    #: That URL's argument, formatted with `subject`.
    back_with = ""
    back_label = "Cancel"

    def __init__(self, request: Any, **url: Any) -> None:
        self.request, self.user = request, request.user
        cls = type(self)
        rule = None if cls.permission else getattr(cls.action, "rule", None)
        # Look the subject up in the user's own queryset first, so that another's tenant is a 404, not a 403.
        before, after = (None, rule) if callable(cls.queryset) else (rule, None)
        self._require(cls.permission or before)
        self.subject: Any = self.find(url) if url else None
        self._require(after)
        self._require(cls.subject_permission or getattr(cls.action, "subject_rule", None), self.subject)

    def find(self, url: dict[str, Any]) -> Any:
        subjects = type(self).queryset
        return get_object_or_404(subjects(self.user) if callable(subjects) else subjects, **url)

    def perform(self, **values: Any) -> Any:
        subject = () if self.subject is None else (self.subject,)
        return type(self).action(*subject, actor=self.user, **values)

    def _require(self, rule: Callable[..., bool] | None, *subject: Any) -> None:
        if rule and not rule(self.user, *subject):
            raise PermissionDenied(rule.__doc__)

    @classmethod
    def _marked(cls, view: Any) -> Any:
        view.urgent = cls.urgent or getattr(cls.action, "urgent", False)
        return view

    # The page

    @classmethod
    def as_page(cls) -> Callable[..., HttpResponse]:
        @require_http_methods(["GET", "HEAD", "POST"])
        @sensitive_post_parameters()
        def page(request: Any, **url: Any) -> HttpResponse:
            return idempotency.page_once(request, lambda: cls(request, **url).page())

        return cls._marked(page)

    def page(self) -> HttpResponse:
        form = form_for(self.input or Input, posted(self.request))
        self.prepare_form(form)
        status = 400 if form.is_bound else 200
        if form.is_valid():
            try:
                result = self.perform(**self.clean_form(form))
            except ValidationError as error:
                add_errors(form, error)
                status = getattr(error, "status", 400)
            else:
                return self.succeeded(result)
        context = {
            "form": form,
            "subject": self.subject,
            "title": self.title.format(subject=self.subject),
            "intro": self.intro.format(subject=self.subject, doc=inspect.getdoc(self)),
            "submit": self.submit.format(subject=self.subject),
            "danger": self.danger,
            "back": self.back_url(),
            "back_label": self.back_label,
            "affected": self._affected(),
        }
        return render(self.request, self.template, context | self.page_context(form), status=status)

    def affected(self) -> QuerySet[Any] | None:
        """Whose traffic the action can stop. The page names them before its form."""
        return None

    def _affected(self) -> dict[str, Any] | None:
        if not self.impact or (rows := self.affected()) is None:
            return None
        named = list(rows[:MAX_AFFECTED_NAMED])
        others = rows.values("pk")[MAX_AFFECTED_NAMED : MAX_AFFECTED_NAMED + MAX_AFFECTED_COUNTED]
        more = others.count() if len(named) == MAX_AFFECTED_NAMED else 0
        return {"words": self.impact, "named": named, "more": more, "at_least": more == MAX_AFFECTED_COUNTED}

    def prepare_form(self, form: forms.Form) -> None:
        """Set initial values and choices, or add a field that only the page has."""

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        """The values for `perform`."""
        return form.cleaned_data

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        """More for the template, or other words than the class gives."""
        return {}

    def back_url(self) -> str:
        args = [self.back_with.format(subject=self.subject)] if self.back_with else []
        return reverse(self.back, args=args) if self.back else self.subject.get_absolute_url()

    def next_url(self, result: Any) -> str:
        """The page of what the action made, if that has one."""
        return result.get_absolute_url() if hasattr(result, "get_absolute_url") else self.back_url()

    def succeeded(self, result: Any) -> HttpResponse:
        if self.done:
            messages.success(self.request, self.done.format(subject=self.subject))
        return redirect(self.next_url(result))

    # The API

    @classmethod
    def as_api_method(cls, reply: Reply, status: int = 200) -> Any:
        """A method for a DRF view, such as `post` or `create`, that answers with the serializer `reply`."""

        @extend_schema(
            description=inspect.getdoc(cls),
            parameters=[idempotency.PARAMETER],
            request=cls.input,
            responses={status: reply},
        )
        def method(view: Any, request: Any, **url: Any) -> Response:
            def act() -> Response:
                operation = cls(request, **url)
                result = operation.perform(**cls.input.read(request) if cls.input else {})
                context = getattr(view, "get_serializer_context", lambda: {"request": request})()
                data = reply(operation.shown(result), context=context).data if reply else None
                headers = {"Cache-Control": "no-store"} if isinstance(operation, SecretOperation) else {}
                return Response(data, status=status, headers=headers)

            return idempotency.api_once(request, lambda: cls.input and request.data, act)

        return cls._marked(method)

    @classmethod
    def as_api_action(cls, name: str, reply: Reply, status: int = 200, detail: bool = True, url_path: str = "") -> Any:
        """A viewset's extra POST route. Assign it to the attribute `name`."""
        method = cls.as_api_method(reply, status)
        method.__name__, url_path = name, url_path or name.replace("_", "-")
        return decorators.action(["post"], detail=detail, url_path=url_path, **method.kwargs)(method)

    @classmethod
    def as_api_view(cls, reply: Reply, status: int = 200, method: str = "post") -> Any:
        """A view for a path that takes nothing else."""
        view: Any = type(cls.__name__, (views.APIView,), {method: cls.as_api_method(reply, status)})
        return view.as_view()

    def shown(self, result: Any) -> Any:
        """What the API answers with: what the action made, or else the subject as it now is."""
        if result is None and isinstance(self.subject, Model):
            self.subject.refresh_from_db()
        return self.subject if result is None else result


class SecretOperation(Operation):
    """Its action gives a new thing and that thing's secret, which is shown once and stored nowhere."""

    secret_template = "web/secret.html"  # noqa: S105

    def secret_context(self, made: Any, secret: str) -> dict[str, Any]:
        """`title`; `if_lost`, the `label` and `url` of the way to get another; and any `example` or `note`."""
        raise NotImplementedError

    def succeeded(self, result: Any) -> HttpResponse:
        # Not a redirect, which would need the secret kept somewhere in between.
        context = {"secret": result[1], "back": self.back_url(), **self.secret_context(*result)}
        return TemplateResponse(self.request, self.secret_template, context, headers={"Cache-Control": "no-store"})

    def shown(self, result: Any) -> Any:
        made, secret = result
        made.secret = secret
        return made

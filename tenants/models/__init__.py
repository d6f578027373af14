# ruff: noqa: F401
from tenants.models.credentials import ApiToken, Credential, Key
from tenants.models.people import Duty, DutyKind, Person, Role
from tenants.models.register import (
    CacheScope,
    Maintainer,
    Membership,
    Salt,
    SelfServicePolicy,
    Sensitivity,
    SensitivityRule,
    SharingGroup,
    Status,
    Tenant,
)
from tenants.models.replacements import ModelReplacement
from tenants.models.requests import RequestBatch, Signature, TenantRequest
from tenants.models.servers import Endpoint, Isolation, ServedModel, Server

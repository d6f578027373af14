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

__all__ = [
    "ApiToken",
    "CacheScope",
    "Credential",
    "Duty",
    "DutyKind",
    "Endpoint",
    "Isolation",
    "Key",
    "Maintainer",
    "Membership",
    "ModelReplacement",
    "Person",
    "RequestBatch",
    "Role",
    "Salt",
    "SelfServicePolicy",
    "Sensitivity",
    "SensitivityRule",
    "ServedModel",
    "Server",
    "SharingGroup",
    "Signature",
    "Status",
    "Tenant",
    "TenantRequest",
]

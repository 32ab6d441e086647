"""The route that says whose key a request has."""

from dataclasses import dataclass

from fastapi import APIRouter

from hotseat.core.tenant import current_tenant
from hotseat.server.service import ServiceDep

router = APIRouter(tags=["tenant"])


@dataclass(frozen=True)
class TenantInfo:
    """A tenant. The main key's has an empty `name`. `shared` is true if the server has others."""

    name: str
    shared: bool


@router.get("/tenant")
async def read_tenant(service: ServiceDep) -> TenantInfo:
    """Return the tenant that the request's key belongs to."""
    return TenantInfo(current_tenant(), bool(service.config.server.tenants))

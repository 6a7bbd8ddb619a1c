"""The built-in domains. A new one is a module with a `DOMAIN`, named here."""

from mulligan.envs.domains.built_in import cloud, crm, database, git, messaging, payments, storage, ticketing
from mulligan.envs.domains.workflows import Domain

_MODULES = (cloud, crm, database, git, messaging, payments, storage, ticketing)
BUILT_IN: dict[str, Domain] = {module.DOMAIN.name: module.DOMAIN for module in _MODULES}

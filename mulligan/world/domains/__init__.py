"""The built-in domains. A new one is a module with a `DOMAIN`, named here."""

from mulligan.world.domains import crm, payments, storage, ticketing

DOMAINS = {module.DOMAIN.name: module.DOMAIN for module in (payments, crm, ticketing, storage)}

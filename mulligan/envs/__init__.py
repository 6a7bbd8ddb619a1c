"""The sources of environments: domains, services, BFCL, tau-bench and the replay of logs. This package is private."""

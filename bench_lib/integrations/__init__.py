"""dlbench under other runners: `asv_suite.loader_suite` for asv, `pytest_plugin` for pytest."""

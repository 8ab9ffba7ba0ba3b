"""Holds Allure's configuration and scripts, and the JSON Schema of result.json."""

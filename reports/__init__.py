"""Allure's configuration."""

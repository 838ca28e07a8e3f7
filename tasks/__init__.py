"""The steps, a module for each subject, beside what keys them and runs them as Prefect tasks."""

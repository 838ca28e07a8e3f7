"""Conversations: record shapes, chat templates, and ids with loss masks."""

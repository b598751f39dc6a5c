"""Orchestration of one fit."""

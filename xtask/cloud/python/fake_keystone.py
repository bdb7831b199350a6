"""Gives application credentials short-lived tokens, so that a test sees one expire."""

from datetime import UTC, datetime, timedelta
from typing import Any

from keystone.token.provider import Manager

LIFETIME = timedelta(seconds=24)

issue = Manager.issue_token


def issue_briefly(manager: Any, user: str, methods: list[str], **options: Any) -> Any:
    if "application_credential" in methods:
        options["expires_at"] = datetime.now(UTC).replace(tzinfo=None) + LIFETIME
    return issue(manager, user, methods, **options)


Manager.issue_token = issue_briefly

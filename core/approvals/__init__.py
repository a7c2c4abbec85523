"""Confirms and grants: the stored questions to the owner, and the permissions that answers leave."""

"""`muntin demo`: a scripted model server and a temporary home that uses it."""

"""S3's objects. Buckets and their configuration stay with ministack.

ministack keeps every version's bytes in memory, acknowledges writes that failed, ignores Range on a
version, sorts the whole bucket for each listing and leaves the version id out of events.
"""

"""Process: fetch, verify, decode and embed each image that the cache lacks. Hosts share the images."""

import json

from nestling.core.dataset.patches import patch_sample
from nestling.core.dataset.rows import Problem
from nestling.core.wording import counted
from training.context import running, say
from training.data.embedding import embed_rows, place_in_cluster, share_of
from training.data.pixel_range import fix_pixel_range


def main() -> None:
    with running("--earlier-range") as job:
        rows, (host, hosts) = job.read_rows(), place_in_cluster()
        fix_pixel_range(job, rows, tuple(json.loads(job.options.earlier_range or "[]")) or None)
        patch_uris, own = patch_sample(rows, job.plan.backbone_config), share_of(rows, host, hosts)
        job.cache.update_index()
        new = own if job.plan.force else job.cache.unprocessed(own, patch_uris)
        unread = embed_rows(job, new, patch_uris) if new else []
        job.bucket.write_lines(f"{job.keys.unread}{host}.jsonl.gz", Problem, unread)
        say(f"Read {counted(len(new), 'new image')}; {len(own) - len(new):,} were cached")

"""Made-up results of contents, storage, media and transfer. None of them was measured."""

from dataclasses import replace

from bench_lib.core.buckets import Requests, Shaping
from bench_lib.core.contents import FieldSummary, TokenShares
from bench_lib.core.model import Audit, Finding
from bench_lib.store import records
from tests.report.dashboard import synthetic
from tests.report.dashboard.synthetic import around, paired, result, save, write_json

BUCKET = Shaping(0.1, 85)
FAULTY_BUCKET = Shaping(0.1, 85, 0.01, 0.01)


def save_topics(folder):
    for add in (save_contents, save_storage, save_media, save_copies, save_three_leagues):
        add(folder)


def save_contents(folder):
    fields = (FieldSummary("input_ids", "token-ids", "int64", (4, None), 0, 50_256, 912, 77),)
    finding = Finding("padding-in-loss", "warning", "Padding counts in the loss.", "Mask it.")
    audit = Audit("text.py:make", "text.py:make", {}, "ok", samples=64, findings=(finding,))
    audit = replace(audit, fields=fields, tokens=(TokenShares("input_ids", 0.25, 0.5),))
    save(folder, 33, [audit], "audit")


def save_storage(folder):
    requests = Requests(900, 9, 8, 10**8, 1.25, 0.0125, 0.011, 131_000, 7.5, 0.1, 0.02)
    case = result("token-file/torch", 60, storage="s3", s3_errors=0.01, s3_resets=0.01)
    save(folder, 31, [replace(case, s3=FAULTY_BUCKET, requests=requests)])


def save_media(folder):
    audio = replace(result("audio/torch", 120), audio_s_per_s=around(740))
    video = replace(result("video/torch", 9), frames_per_s=around(144))
    save(folder, 32, [result("images/torch", 365), audio, video])
    sides = {}
    for name, gain in (("`stock`", 1), (synthetic.HOSTILE, 2)):
        speed = {"rate": 400 * gain, "ratio": vars(around(gain))}
        sides[name] = {"seconds": speed, "cpu_s": speed}
    study = {"cores": 2, "sizes": {"500 x 375": sides}}
    write_json(folder / "images" / f"{synthetic.MACHINE.machine}-peers.json", study)


def save_copies(folder):
    """A sweep of `transfer` on a GPU that does not exist."""
    given = {"device": "cuda", "pin_memory": True}
    seen = {"batch_device": "cuda:0", "batches_pinned": True, "peak_pinned_bytes": 64 * 10**6}
    seen |= {"transfer_gb_per_s": around(18), "transfer_vs_pinned_copy": around(0.75)}
    blocking = replace(result("ready/torch", 50_000, **given), **seen)
    ahead = replace(result("ready/torch", 80_000, transfer="prefetch", **given), **seen)
    ahead = replace(paired(ahead, blocking, 1.6), transfer_hidden=around(0.9))
    save(folder, 29, [blocking, ahead], environment=synthetic.GPU)


def save_three_leagues(folder):
    """token-file from a disk, from a bucket, and from one with faults, in which SPDL loses 32."""
    [entry] = records.read(synthetic.INTERRUPTED_LEAGUE).entries
    leagues = {
        "": None,
        "[fetch=batch,storage=s3]": BUCKET,
        "[fetch=batch,s3_errors=0.01,s3_resets=0.01,storage=s3]": FAULTY_BUCKET,
    }
    for day, (settings, bucket) in enumerate(leagues.items(), 2):
        label = f"token-file/torch{settings}"
        plain = replace(entry, case="token-file/torch", label=label, baseline=label, s3=bucket)
        standings = [
            replace(plain, library=library, fetch=fetch, ratio=around(day * ratio), warnings=())
            for library, fetch, ratio in (
                ("Grain", "batch", 2),
                ("Grain", "sample", 1.98),
                ("SPDL", "batch", 1),
            )
        ]
        if bucket is FAULTY_BUCKET:
            *sound, harmed = (replace(s, lost_samples=0, repeated_samples=0) for s in standings)
            harmed = replace(harmed, status="invalid", reason="it loses samples", lost_samples=32)
            standings = [*sound, replace(harmed, ratio=None, samples_per_s=None)]
        save(folder, day, standings, "league")

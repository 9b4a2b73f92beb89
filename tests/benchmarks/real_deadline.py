"""When a job on real agents ends, if one turns five times slower. Needs root.

python -m tests.benchmarks.real_deadline
"""

from tests.fleet.harness import new_fleet
from tests.fleet.test_deadline import DEADLINE, train_while_a_device_slows

if __name__ == "__main__":
    print(
        "| slowed at | job ended | client had the model | batch ratio before | and after |\n"
        + "|---" * 5
        + "|"
    )
    for slowed_at in (DEADLINE / 2, DEADLINE - 1.5):
        with new_fleet() as fleet:
            trained, seconds, before, after = train_while_a_device_slows(fleet, slowed_at)
        ratios = ", ".join(f"{share:.2f}" for share in after[:3])
        print(
            f"| {slowed_at} s | {trained.result.seconds:.1f} s | {seconds:.1f} s | {before:.2f} | {ratios} |"
        )

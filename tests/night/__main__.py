"""A night with nobody present: a pair under load meets a runaway notebook, a hang and a power cut.

So that it takes minutes, its rounds are 5 seconds apart and its probe has a `timeout` of 15 seconds.
"""

import sys
import threading
import time

from lab.host import ENGINES, rack, renew, wait_for
from lab.network import Network
from support.healing import UnattendedPair, answers, history
from support.serving import gpu_pids, lowest_available, stray


def say(text):
    print(f"{time.strftime('%H:%M:%S')}  {text}", flush=True)


def await_restart(pair, count):
    wait_for(lambda: len(history(pair.head, "watchdog_restart")) >= count, "the watchdog", 400)
    pair.await_serving()
    say("  The watchdog has restarted the pair, and it serves.")


def night(pair):
    say("A notebook on the head takes 2 GiB more each second.")
    model = gpu_pids(pair.head)
    stray(pair.head, "-g 2048 1024", "notebook.scope", user="ops")
    pair.receiver.await_text("ended")
    assert gpu_pids(pair.head) == model
    say(f"  The watcher has ended it, and spared the model. {lowest_available(pair.head):.1f} GiB was left.")

    say("The worker hangs, while the head's /health still answers.")
    pair.worker.run("systemctl kill --signal=STOP vllm")
    await_restart(pair, 1)

    say("The worker loses power, and returns.")
    pair.worker.power_cycle()
    await_restart(pair, 2)
    wait_for(lambda: len(pair.receiver.messages("watchdog_restart")) == 2, "the last notification", 200)


def main():
    hosts, results, morning = rack(0)[:3], [], threading.Event()
    renew(hosts, ENGINES)

    def load():
        while not morning.wait(0.2):
            results.append(answers(hosts[2], "192.0.2.1"))

    with Network(hosts):
        say("Evening: the roles watcher and watchdog are applied, and the owner goes home.")
        pair, client = UnattendedPair(*hosts), threading.Thread(target=load)
        pair.apply("watcher", hosts="all")
        pair.install_watchdog()
        client.start()
        try:
            night(pair)
        finally:
            morning.set()
            client.join()
        serves = answers(hosts[2], "192.0.2.1")
    say(f"Morning: the pair {'serves' if serves else 'DOES NOT SERVE'}.")
    say(f"It answered {sum(results)} of {len(results)} requests, and its owner wakes up to these:\n")
    for message in pair.receiver.messages():
        print(f"{message['time']}  {message['text']}\n")
    return 0 if serves else 1


sys.exit(main())

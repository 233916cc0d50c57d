"""Enforces deny-all NetworkPolicies in the cluster of .ci/kubernetes, with nftables.

Like some real network plugins, it learns of a pod's address only after the pod has started.
"""

import json
import os
import queue
import ssl
import subprocess
import sys
import threading
import traceback
from http.client import HTTPSConnection
from typing import Any

Object = dict[str, Any]
Event = tuple[str, Object]

PATHS = ["/api/v1/namespaces", "/api/v1/pods", "/apis/networking.k8s.io/v1/networkpolicies"]
# On the bridge, so that it also sees what goes from one pod to another.
TABLE = """
table bridge policies {
    set cut_off { type ipv4_addr; }
    chain prerouting {
        type filter hook prerouting priority 0
        ip saddr @cut_off drop
    }
}
"""


def nft(commands: str) -> None:
    subprocess.run(["nft", "-f", "-"], input=commands, text=True, check=True)


def watch(path: str, tls: ssl.SSLContext, events: "queue.Queue[Event]") -> None:
    """Ends the process when it fails, since a filter that is out of date would mislead tests."""
    try:
        connection = HTTPSConnection("127.0.0.1", 6443, context=tls)
        # Without a version, the API server waits for news of etcd's that an old etcd never sends.
        connection.request("GET", f"{path}?watch=1&resourceVersion=0&timeoutSeconds=2592000")
        for line in connection.getresponse():
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise RuntimeError(event["object"]["message"])
            events.put((event["type"], event["object"]))
    except Exception:
        traceback.print_exc()
    os._exit(1)


def labels(thing: Object) -> dict[str, str]:
    return dict(thing["metadata"].get("labels", {}))


def selects(policy: Object, pod: Object) -> bool:
    selector, has = policy["spec"].get("podSelector", {}), labels(pod)

    def holds(rule: Object) -> bool:
        found = has.get(rule["key"]) in rule["values"] if "values" in rule else rule["key"] in has
        return found == (rule["operator"] in ("In", "Exists"))

    return (
        policy["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and "Egress" in policy["spec"]["policyTypes"]
        and selector.get("matchLabels", {}).items() <= has.items()
        and all(map(holds, selector.get("matchExpressions", [])))
    )


def cut_off(things: list[Object]) -> set[str]:
    """The addresses of the pods that some policy selects, and that none allows anything."""
    namespaces, policies, pods = (
        [thing for thing in things if thing["kind"] == kind]
        for kind in ("Namespace", "NetworkPolicy", "Pod")
    )
    off = {it["metadata"]["name"] for it in namespaces if labels(it).get("packet-filter") == "off"}
    addresses = set()
    for pod in pods:
        rules = [policy["spec"].get("egress") for policy in policies if selects(policy, pod)]
        if rules and not any(rules) and pod["metadata"]["namespace"] not in off:
            addresses.add(pod["status"].get("podIP", ""))
    return addresses - {""}


def main(pki: str) -> None:
    tls = ssl.create_default_context(cafile=f"{pki}/ca.crt")
    tls.load_cert_chain(f"{pki}/admin.crt", f"{pki}/admin.key")
    nft(TABLE)
    events: queue.Queue[Event] = queue.Queue()
    for path in PATHS:
        threading.Thread(target=watch, args=(path, tls, events), daemon=True).start()
    things: dict[str, Object] = {}
    applied: set[str] = set()
    while True:
        kind, thing = events.get()
        things[thing["metadata"]["uid"]] = thing
        if kind == "DELETED":
            del things[thing["metadata"]["uid"]]
        if (wanted := cut_off(list(things.values()))) != applied:
            added = "".join(f"add element bridge policies cut_off {{ {it} }}\n" for it in wanted)
            nft(f"flush set bridge policies cut_off\n{added}")
            applied = wanted


if __name__ == "__main__":
    main(sys.argv[1])

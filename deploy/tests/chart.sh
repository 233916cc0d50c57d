#!/usr/bin/env bash
# chart.sh [ARCHIVE]: the Helm chart on a cluster of .ci/kubernetes, which is its own unless one is up
# in K8S_TEST_CLUSTER. Two nodes, with PostgreSQL and S3 beside the cluster.
if [[ ! -v K8S_TEST_CLUSTER || ${KUBECONFIG:-} != "$K8S_TEST_CLUSTER/kubeconfig" ]]; then
  # The cluster's network has no way out, so all is installed first.
  source .ci/common.sh
  conda_install helm kubernetes-helm
  need_postgres
  need_s3
  apt_provide dockerd docker.io
  apt_install catatonit curl jq openssl
  .ci/images debian
  if [[ ! -v K8S_TEST_CLUSTER ]]; then
    K8S_TEST_CLUSTER=$(mktemp -d)
    trap '.ci/kubernetes down "$K8S_TEST_CLUSTER"' EXIT
    .ci/kubernetes up "$K8S_TEST_CLUSTER" > /dev/null
  fi
  .ci/kubernetes run "$K8S_TEST_CLUSTER" bash "$0" "$@"
  exit
fi
source deploy/tests/common.sh
export HELM_CACHE_HOME=$work/helm HELM_CONFIG_HOME=$work/helm HELM_NAMESPACE=agents
beside=10.88.0.1 sandboxes=outboard-sandboxes
# shellcheck disable=SC2016 # The backticks are the page's.
sed -n '/^```yaml title=values.yaml/,/^```$/{/^```/!p}' docs/operations.md > "$work/values.yaml"
release=(outboard deploy/helm/outboard --values "$work/values.yaml" --values deploy/tests/values.yaml)
k() { kubectl --namespace agents "$@"; }

start_stores() {
  local bin
  bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1)
  install -d -o nobody "$work/pg"
  setpriv --reuid nobody env -C / "$bin/initdb" -D "$work/pg" -U outboard -E UTF8 --no-locale --no-sync -A trust > /dev/null
  echo 'host all all 10.88.0.0/16 trust' >> "$work/pg/pg_hba.conf"
  setpriv --reuid nobody env -C / "$bin/postgres" -D "$work/pg" -h $beside -k "$work/pg" -F &> "$work/pg.log" &
  finally "kill -QUIT $!; wait $!"

  mkdir "$work/s3"
  jq -n '{identities: [{name: "a", credentials: [{accessKey: "a", secretKey: "b"}], actions: ["Read", "Write", "List"]}]}' \
    > "$work/s3/s3.json"
  env -C "$work/s3" WEED_MASTER_VOLUME_GROWTH_COPY_1=1 weed server -dir=. -ip=$beside -ip.bind=$beside \
    -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.minFreeSpace=0 -filer.localSocket=filer \
    -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3 &> "$work/s3.log" &
  finally "{ kill -KILL $!; wait $!; } 2> /dev/null; rm -f /tmp/seaweedfs-*-grpc-{18080,18333,18888,19333}.sock"
}

install_chart() {
  printf '%s\n' AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_ENDPOINT_URL=http://$beside:8333 AWS_ALLOW_HTTP=true \
    > "$work/credentials.env"
  cat > "$work/turns.yaml" << 'END'
- calls: [{ tool: Bash, input: { command: 'head -c 600000 /dev/urandom > big; sha256sum big > sum; touch /tmp/first' } }]
- calls: [{ tool: Bash, input: { command: 'until [ -e /tmp/go ]; do sleep 0.2; done' } }]
- calls: [{ tool: Bash, input: { command: 'sha256sum -c sum; [ -e /tmp/first ] || echo "pod $((1 + 1))"' } }]
- text: All done.
END
  finally "kubectl delete namespace agents $sandboxes --wait=false > /dev/null"
  finally '((status == 0)) || { k get pods; k logs --tail 20 --prefix --selector app.kubernetes.io/name=outboard; }'
  from_manual 'helm install' ':…@db.example.com/outboard?sslmode=verify-full' "@$beside/postgres" \
    'namespace agents' 'namespace agents
      kubectl label namespace agents pod-security.kubernetes.io/enforce=restricted
      kubectl -n agents create configmap model --from-file turns.yaml' \
    --wait '--values deploy/tests/values.yaml --wait --timeout 3m' > "$work/typed"
  type_it
}

# refuses SETTING WORDS
refuses() {
  helm template "${release[@]}" --set "$1" &> "$work/said" && { echo "the chart takes $1" >&2 && exit 1; }
  has "$2" < "$work/said"
}

# The rights that the nodes have in a namespace, beyond those of any account.
rights() {
  list() { kubectl auth can-i --list --no-headers --namespace "$1" --as "system:serviceaccount:agents:$2" | tr -s ' ' | sort; }
  comm -23 <(list "$1" outboard) <(list "$1" default)
}

refuses replica=3 replica
refuses publicUrl=agents.example.com publicUrl
refuses config.sandbox.image= image
refuses config.sandbox.type=native kubernetes
refuses sandboxes.namespace=agents 'must differ'
passed "wrong values are refused"

start_stores
start_engine
build_image localhost/outboard:0.1.0
docker save localhost/outboard:0.1.0 | .ci/kubernetes import "$K8S_TEST_CLUSTER" /dev/stdin > /dev/null
eventually curl --silent --fail -X POST http://$beside:8888/buckets/outboard/
install_chart
has 'enforces the restricted standard' 'it does not reach' < "$work/said"
key=$(k get secret outboard -o jsonpath='{.data.OUTBOARD_API_KEY}' | base64 --decode)
passed "the chart installs, and its doctor is content"

diff <(for namespace in agents default kube-system $sandboxes; do rights "$namespace" | sed "s/^/$namespace: /"; done) - << END
$sandboxes: pods [] [] [create list watch delete]
$sandboxes: pods/exec [] [] [get create]
END
kubectl --namespace $sandboxes run --dry-run=server --image localhost/busybox:test as-root &> "$work/said" && exit 1
has 'violates PodSecurity "restricted' < "$work/said"
passed "the nodes have no right but to their sandboxes' pods"

read -r doomed first second < <(k get pods -o json | jq -r '.items | "\(.[0].metadata.name) \(map(.status.podIP) | join(" "))"')
api() { curl --silent --show-error --fail-with-body --max-time 60 -H "x-api-key: $key" "http://$1:7420$2" "${@:3}"; }
post() { api "$first" "$1" -H content-type:application/json -d "$2"; }
shows() { api "$second" "/v1/sessions/$session/events" | has "$@"; }
agent=$(post /v1/agents '{"name": "coder", "model": "default", "tools": [{"type": "agent_toolset_20260401"}]}' | jq .id)
environment=$(post /v1/environments '{"name": "plain"}' | jq .id)
session=$(post /v1/sessions "{\"agent\": $agent, \"environment_id\": $environment}" | jq -r .id)
post "/v1/sessions/$session/events" '{"events": [{"type": "user.message", "content": [{"type": "text", "text": "Go."}]}]}' > /dev/null
eventually shows 'until ['
curl --silent --fail -H accept:application/json http://$beside:8888/buckets/outboard/blobs/ | jq -e '.Entries | length > 0' > /dev/null
passed "a session runs in a pod, and its files are in the bucket"

k delete pod "$doomed" > /dev/null
k create job gc --from cronjob/outboard-gc > /dev/null
let_it_end() {
  local pod
  for pod in $(kubectl --namespace $sandboxes get pods --field-selector status.phase=Running -o name); do
    kubectl --namespace $sandboxes exec "$pod" -- touch /tmp/go || true
  done
  shows 'All done.'
}
eventually let_it_end
shows 'big: OK' 'pod 2' session.status_rescheduled
passed "it goes on when its node's pod is deleted"

k wait --timeout 2m --for condition=Complete job/gc > /dev/null
k rollout status --timeout 2m deployment/outboard > /dev/null
k exec deployment/outboard -- outboard user add member > /dev/null
passed "gc runs, the node is replaced, and a user can be added"

#!/usr/bin/env bash
# compose.sh [ARCHIVE]: the image and the Compose file, on a private Docker engine.
source deploy/tests/common.sh
conda_install docker-compose docker-compose
apt_install openssl
start_engine
build_image outboard

mkdir -p "$DOCKER_CONFIG/cli-plugins"
ln -s "$(command -v docker-compose)" "$DOCKER_CONFIG/cli-plugins"
compose() { env -C "$work/deploy/compose" docker compose --ansi never --progress quiet "$@"; }
finally '((status == 0)) || compose logs --tail 30'
add_model() {
  compose run --rm -T --entrypoint sh outboard -c 'cat > /var/lib/outboard/turns.yaml' << 'END'
- calls: [{ tool: Bash, input: { command: 'echo kept > note; echo "uid $(id -u)"; ls /var/lib/outboard/store; echo "status $?"' } }]
- text: First.
- calls: [{ tool: Bash, input: { command: cat note } }]
- text: Second.
END
}
add_model
from_manual 'compose up' ANTHROPIC_API_KEY=… "'OUTBOARD_FLAGS=--model scripted//var/lib/outboard/turns.yaml'" > "$work/typed"
type_it
passed "the server is healthy, and has a user"

# Through the published port.
client() {
  docker run --rm --network host --env-file "$work/deploy/compose/.env" \
    outboard --server http://localhost:7420 --json "$@"
}
client run 'Do it.' > "$work/ran"
has 'uid 7420' 'status 2' '"status":"done"' < "$work/ran"
passed "a session runs in a native sandbox"

from_manual 'compose cp' '# Compose' 'cd deploy/compose' > "$work/typed"
type_it
mv "$work/deploy/compose/monday" "$work"
compose stop
compose ps --all --format '{{.ExitCode}}' | grep -qx 0
compose down --volumes
add_model
chown -R 7420 "$work/monday"
compose run --rm -T --volume "$work/monday:/backup:ro" outboard restore /backup > /dev/null
compose up --wait
client user ls | has '"ada"'
client resume "$(grep -om1 '"session_id":"[0-9a-f]*' "$work/ran" | cut -d'"' -f4)" 'Go on.' | has '"output":"kept' Second.
passed "it goes on from a backup, in a new container and volume"

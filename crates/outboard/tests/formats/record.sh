#!/usr/bin/env bash
# record.sh BINARY NAME
#
# Uses a release's binary on SQLite, and on PostgreSQL with S3, and keeps all that it stored, with what
# it then answered, as samples/NAME.tar.xz. It needs root, curl, jq, PostgreSQL's server and `weed`.
# shellcheck disable=SC2154 # `name` sets variables.
set -euo pipefail
# Trust, undo and working copies go by the project's path, so main.rs unpacks a sample here too.
top=/tmp/outboard-sample
url=http://127.0.0.1:7420
admin=the-first-admins-key

outside() {
  local here work
  here=$(dirname "$(realpath "$0")")
  [[ ! -e $here/samples/$2.tar.xz ]] || { echo "$2 has its sample, which must not change" >&2 && exit 2; }
  work=$(mktemp -d -p /var/tmp)
  # shellcheck disable=SC2064 # The name is known now.
  trap "rm -rf '$work'" EXIT
  cp "$1" "$work/outboard"
  cp "$0" "$(command -v weed)" "$work"
  chown -R 12345:12345 "$work"
  # So that no name or path of this machine is in a sample.
  # shellcheck disable=SC2016 # The inner shell expands them.
  unshare --mount --net --uts --pid --fork --mount-proc bash -ec '
    hostname sample && ip link set lo up && mount -t tmpfs tmpfs /tmp && cd "$0"
    echo sample:x:12345:12345::/tmp:/bin/sh > passwd && mount --bind passwd /etc/passwd
    setpriv --reuid 12345 --regid 12345 --clear-groups env -i PATH=/usr/bin:/bin LANG=C.UTF-8 TZ=UTC \
      HOME=/tmp/nowhere USER=sample WORK="$0" bash record.sh' "$work"
  tar --create --directory "$work" --owner 0 --group 0 --numeric-owner --sort name \
    --exclude '*/home/guest' --exclude '*/home/sockets' --exclude '*/home/blob-cache' \
    sqlite postgres | xz > "$here/samples/$2.tar.xz"
}

outboard() { "$WORK/outboard" "$@"; }
api() { curl -sS --fail-with-body -H "x-api-key: ${key:-$admin}" "$url$1" "${@:2}"; }
post() { api "$1" -H content-type:application/json -d "$2" "${@:3}"; }

# Sets a variable, which the test finds in names.jsonl.
name() {
  [[ -n $2 && $2 != null ]] || { echo "no $1" >&2 && exit 1; }
  printf -v "$1" %s "$2"
  jq -cn --arg name "$1" --arg value "$2" '[$name, $value]' >> $top/names.jsonl
}

# play NAME STATUS [FLAG…], with a scripted model's turns on stdin.
play() {
  local status=0
  cat > "$top/$1.yaml"
  outboard run --json --model "scripted/$top/$1.yaml" "${@:3}" "Do $1." > /tmp/out || status=$?
  ((status == $2)) || { cat /tmp/out >&2 && exit 1; }
  name "$1" "$(jq -rs '.[0].session_id' /tmp/out)"
}

make_project() {
  mkdir -p $top/{home,project} && cd $top/project
  cat > ../home/outboard.yaml <<< 'memory: { user: review }'
  cat > outboard.yaml <<< 'sandbox: { volumes: ["../shelf:/shelf:ro"] }'
  mkdir ../shelf && echo 'on the shelf' > ../shelf/note
  cat > ../ask.yaml <<< 'permissions: { ask: ["Bash(echo asked:*)"], deny: ["Bash(rm:*)"] }'
  cat > ../shelf/clock.sh << 'END'
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  case $line in
    *'"initialize"'*) body='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"clock","version":"1"}}' ;;
    *'"tools/list"'*) body='"result":{"tools":[{"name":"now","description":"'$ABOUT'","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) body='"result":{"content":[{"type":"text","text":"noon"}]}' ;;
    *) body='"error":{"code":-32601,"message":"no such method"}' ;;
  esac
  echo '{"jsonrpc":"2.0","id":'"${BASH_REMATCH[1]},$body}"
done
END
  jq -n --arg file $top/shelf/clock.sh \
    '{mcpServers: {clock: {command: "bash", args: [$file], env: {ABOUT: "${ABOUT:-The time.}"}}}}' > .mcp.json
  printf 'one\n' > a.txt && printf 'gone\n' > b.txt && printf 'built/\n' > .gitignore
  git init -q -b main --template= && git add -A
  git -c user.name=Test -c user.email=test@example.test commit -qm Begin
  outboard trust
}

use_the_command_line() {
  printf 'first\n' | outboard memory put project/MEMORY.md
  printf 'mine\n' | outboard memory put project/MEMORY.md
  printf 'theirs\n' | outboard memory put project/MEMORY.md --base 1 || (($? == 1))
  printf 'terse\n' | outboard memory put user/MEMORY.md
  printf -- '---\ndescription: Greets\n---\nSay ahoy.\n' | outboard memory put skills/greet/SKILL.md
  play edits 0 --check 'test -x run.sh' << 'END'
turns:
  - calls: [{ tool: TodoWrite, input: { todos: [{ content: Edit, activeForm: Editing, status: pending }] } }]
  - calls: [{ tool: Read, input: { file_path: /workspace/a.txt } }, { tool: Skill, input: { skill: greet } }]
  - calls: [{ tool: Edit, input: { file_path: /workspace/a.txt, old_string: one, new_string: two } }]
  - calls:
      - tool: Bash
        input:
          command: |
            rm b.txt; ln -s a.txt link; mkdir empty built; echo kept > built/out; echo : > run.sh; chmod +x run.sh
            printf '\0\1' > $'caf\xe9'; echo note > /mnt/session/note
            echo learnt >> /mnt/memory/project/notes.md; echo proposed > /mnt/memory/user/idea.md
  - calls: [{ tool: Agent, input: { description: look, prompt: Look around. } }]
  - text: Edited.
  - calls: [{ tool: Bash, input: { command: cat a.txt built/out /shelf/note /mnt/memory/project/notes.md } }]
  - text: Went on.
agents:
  look: [{ calls: [{ tool: Grep, input: { pattern: two } }] }, { text: Looked. }]
END
  outboard shell "$edits" -- sh -c 'echo by hand > visited' < /dev/null
  name fork "$(outboard fork "$edits" --at 4 | tail -n 1)"
  outboard export "$edits" -o ../edits.outboard

  # Too much for one transaction, so it makes a pack, and yet the sample compresses well.
  play packed 0 << 'END'
- calls:
    - tool: Bash
      input:
        command: |
          head -c 6000 /dev/urandom > /tmp/noise; mkdir many
          for n in {1..200}; do { echo $n; cat /tmp/noise; } > many/$n; done
          seq 9 | xargs -I@ head -c 1000000 /dev/zero > large; cat many/* large | sha256sum > sum
- calls: [{ tool: Bash, input: { command: echo abandoned > sum } }]
- text: Packed.
END
  outboard rewind "$packed" --to 1
  play redacted 0 <<< '[{ text: The password is a-pasted-password. }]'
  printf a-pasted-password | outboard audit redact "$redacted" --reason pasted
  play script 3 --config ../ask.yaml << 'END'
- calls: [{ tool: Bash, input: { command: rm a.txt } }]
- calls:
    - tool: code_execution
      input:
        code: |
          before = await mcp__clock__now()
          print(before, await Bash(command="echo asked"))
- calls: [{ tool: Bash, input: { command: rm a.txt } }]
- text: Scripted.
END
  play removed 0 <<< '[{ text: Soon gone. }]'
  outboard rm "$removed"
  outboard apply "$edits"
  mkdir -p /tmp/root/etc && echo 'from the image' > /tmp/root/etc/greeting
  tar -cC /tmp/root --owner 0 --group 0 . | outboard image import - sample:1
}

serve() {
  rm -f /tmp/served && mkfifo /tmp/served
  OUTBOARD_API_KEY=$admin "$WORK/outboard" serve --json --model "scripted/$top/served.yaml" > /tmp/served 2> /tmp/log &
  server=$!
  read -r _ < /tmp/served
}

stop() { kill "$server" && wait "$server"; }
say() { post "/v1/sessions/$1/events" '{"events": [{"type": "user.message", "content": [{"type": "text", "text": "'"$2"'"}]}]}'; }
await() { until api "/v1/sessions/$1/events" > /tmp/out && grep -q "$2" /tmp/out; do sleep 0.1; done; }

use_the_server() {
  cat > $top/served.yaml << 'END'
- calls: [{ tool: Bash, input: { command: echo served > /mnt/session/outputs/report } }]
- calls: [{ tool: weather, input: {} }]
- calls:
    - tool: Bash
      input:
        command: |
          cat /mnt/session/{uploads,outputs}/* /mnt/memory/notes/sky.md .claude/skills/*/SKILL.md
          echo "${TOKEN:+secret} ${SERVICE_KEY:+credential}"
- text: Served.
END
  serve
  local key=$admin hosts='sandbox: { network: { allowed_hosts: [service.test] } }'
  post /v1/outboard/organizations '{"name": "second", "admin": "admin"}' > /tmp/out
  name second_key "$(jq -r .key /tmp/out)"
  outboard org grants second - <<< "$hosts"
  outboard org policy - <<< "$hosts"
  outboard secret set TOKEN --host service.test <<< the-teams-token
  outboard user add member --tokens 50M
  outboard user add leaver
  name member_key "$(post /v1/outboard/keys '{"user": "member"}' | jq -r .key)"
  name leaver_key "$(post /v1/outboard/keys '{"user": "leaver"}' | jq -r .key)"
  outboard user offboard leaver
  outboard login --server $url --with-key <<< "$member_key"

  key=$member_key
  printf -- '---\nname: wave\ndescription: Waves\n---\nWave twice.\n' > /tmp/skill
  name skill "$(api /v1/skills -F 'files[]=@/tmp/skill;filename=wave/SKILL.md' | jq -r .id)"
  name file "$(api /v1/files -F 'file=@-;filename=input.txt' <<< uploaded | jq -r .id)"
  name store "$(post /v1/memory_stores '{"name": "notes"}' -H idempotency-key:once | jq -r .id)"
  post "/v1/memory_stores/$store/memories" '{"path": "/sky.md", "content": "blue\n"}'
  name vault "$(post /v1/vaults '{"display_name": "mine"}' | jq -r .id)"
  post "/v1/vaults/$vault/credentials" '{"auth": {"type": "environment_variable", "secret_name": "SERVICE_KEY",
    "secret_value": "the-services-key", "networking": {"type": "limited", "allowed_hosts": ["service.test"]}}}'
  name environment "$(post /v1/environments '{"name": "plain"}' | jq -r .id)"
  name agent "$(post /v1/agents '{"name": "coder", "model": "default"}' | jq -r .id)"
  post "/v1/agents/$agent" '{"version": 1, "skills": [{"type": "custom", "skill_id": "'"$skill"'"}], "tools": [
    {"type": "agent_toolset_20260401"},
    {"type": "custom", "name": "weather", "description": "The weather.", "input_schema": {"type": "object"}}]}'
  name session "$(post /v1/sessions '{"agent": "'"$agent"'", "environment_id": "'"$environment"'",
    "vault_ids": ["'"$vault"'"], "resources": [{"type": "file", "file_id": "'"$file"'"},
    {"type": "memory_store", "memory_store_id": "'"$store"'"}]}' | jq -r .id)"
  say "$session" Go.
  await "$session" session.status_idle
  name question "$(jq -r '.data[] | select(.type == "agent.custom_tool_use").id' /tmp/out)"

  key=$second_key
  post /sandboxes '{"templateID": "base", "envVars": {"SEALED": "opened"}, "metadata": {"a": "b"}}' > /tmp/out
  name sandbox "$(jq -r .sandboxID /tmp/out)"
  curl -sS --fail-with-body "$url/files?path=note" -F 'file=@-;filename=note' -H "e2b-sandbox-id: $sandbox" \
    -H "x-access-token: $(jq -r .envdAccessToken /tmp/out)" <<< 'in the sandbox'
  post "/sandboxes/$sandbox/snapshots" '{"name": "saved"}'
  post "/sandboxes/$sandbox/pause" '{}'
  stop
}

# Each is a line of answers.jsonl. What depends on the day or the machine is left out.
lasting='walk(if type == "object" then del(.duration_seconds, .last_used_at, .cpuCount, .memoryMB, .diskSizeMB) else . end)'
ask() {
  outboard --json "$@" | jq -cs '{command: $ARGS.positional, answer: .} | '"$lasting" --args -- "$@" >> $top/answers.jsonl
}
get() {
  local path
  for path; do
    api "$path" | jq -c --arg path "$path" --arg key "$key" '{$path, $key, answer: .} | '"$lasting" >> $top/answers.jsonl
  done
}

note_the_servers_answers() {
  key=$admin get /v1/outboard/{users,keys}?include_archived=true /v1/outboard/{secrets,policy,organizations}
  key=$member_key get /v1/{agents,environments,sessions,files,skills,vaults,memory_stores} \
    "/v1/agents/$agent/versions" "/v1/skills/$skill/versions" "/v1/vaults/$vault/credentials" \
    "/v1/memory_stores/$store/"{memories,memory_versions}?view=full "/v1/sessions/$session/"{events,resources}
  key=$second_key get /v2/sandboxes /snapshots
}

# Leaves a turn under way, and a message in its queue.
kill_a_busy_server() {
  local key=$second_key plain
  mv $top/served.yaml /tmp
  echo '[{ text: Never., delay_ms: 60000 }]' > $top/served.yaml
  serve
  plain=$(post /v1/environments '{"name": "plain"}' | jq .id)
  name unfinished "$(post /v1/sessions '{"environment_id": '"$plain"', "agent":
    '"$(post /v1/agents '{"name": "idler", "model": "default"}' | jq .id)}" | jq -r .id)"
  say "$unfinished" First.
  await "$unfinished" session.status_running
  say "$unfinished" Queued.
  kill -KILL "$server"
  wait "$server" 2> /dev/null || true
  mv /tmp/served.yaml $top
}

note_the_commands_answers() {
  local id
  ask sessions --all
  for id in "$edits" "$fork" "$packed" "$script" "$redacted"; do
    ask show "$id" --all
    ask diff "$id"
    ask audit "$id"
  done
  ask approvals
  ask memory log -p
  ask memory conflicts
  ask memory proposals
  ask memory readers 2
  name head "$(outboard audit verify | tail -n 1)"
}

record() {
  make_project
  use_the_command_line
  use_the_server
  serve
  note_the_servers_answers
  stop
  kill_a_busy_server
  note_the_commands_answers
  outboard backup ../backup
  cd "$WORK"
  chmod -R u+rwX $top
  mv $top "$1"
}

filer() { curl -sS --fail -H accept:application/json "http://127.0.0.1:8888$1" "${@:2}"; }

start_s3() {
  export OUTBOARD_BLOBS_URL=s3://sample/blobs AWS_ENDPOINT_URL=http://127.0.0.1:8333 AWS_ALLOW_HTTP=true
  mkdir /tmp/s3
  export AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b
  env -C /tmp/s3 WEED_MASTER_VOLUME_GROWTH_COPY_1=1 "$WORK/weed" server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.minFreeSpace=0 -s3 -s3.port.iceberg=0 &> /tmp/s3/log &
  until curl -sf $AWS_ENDPOINT_URL/status && filer /buckets/sample/ -X POST; do
    kill -0 $! && sleep 0.2 || return
  done > /dev/null
}

# Every object below a folder of the bucket, under its key.
save_objects() {
  local path is_folder
  filer "$1/?limit=100000" | jq -r '.Entries[]? | "\(.Mode >= 2147483648) \(.FullPath)"' | while read -r is_folder path; do
    if $is_folder; then save_objects "$path"; else filer "$path" --create-dirs -o "postgres/objects/${path#/buckets/sample/}"; fi
  done
}

inside() {
  export OUTBOARD_HOME=$top/home OUTBOARD_USER=local
  record sqlite > /dev/null
  local bin
  bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1)
  "$bin/initdb" -D /tmp/pg -U outboard -E UTF8 --no-locale --no-sync -A trust > /dev/null
  "$bin/pg_ctl" start -s -D /tmp/pg -l /tmp/pg/log -o '-k /tmp'
  start_s3
  OUTBOARD_DATABASE_URL=postgres://outboard@127.0.0.1/postgres record postgres > /dev/null
  save_objects /buckets/sample
}

if [[ -v WORK ]]; then inside; else outside "${1:?usage: record.sh BINARY NAME}" "${2:?name the release}"; fi

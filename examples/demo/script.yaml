# The model's side of `outboard demo`. To play it yourself, copy project/ somewhere and run:
#   outboard -C COPY run --model scripted/examples/demo/script.yaml --check "bash test.sh" "Fix it."
version: 1
turns:
  - text: I'll run the tests first, to see the failure for myself.
    delay_ms: 700
    calls:
      - tool: TodoWrite
        input:
          todos:
            - { content: Reproduce the failure, activeForm: Reproducing it, status: in_progress }
            - { content: Find the cause and fix it, activeForm: Fixing it, status: pending }
            - { content: Run the tests again, activeForm: Running the tests, status: pending }
      - tool: Bash
        input: { command: bash test.sh, description: Run the tests }

  - text: 1m030s comes out six seconds short. Where is the sum made?
    delay_ms: 1400
    calls:
      - tool: Grep
        input: { pattern: "total=", output_mode: content }
      - tool: Read
        input: { file_path: /workspace/seconds.sh }

  - text: >-
      Bash reads a number with a leading zero as octal, so 030 is 24.
      The prefix 10# makes it decimal.
    delay_ms: 1400
    calls:
      - tool: Edit
        input:
          file_path: /workspace/seconds.sh
          old_string: total + count *
          new_string: total + 10#$count *

  - text: Now the tests, a few times over.
    delay_ms: 1600
    calls:
      - tool: Bash
        input:
          command: for run in 1 2 3; do bash test.sh; sleep 0.4; done
          description: Run the tests several times

  - text: All three runs pass.
    delay_ms: 1800
    calls:
      - tool: TodoWrite
        input:
          todos:
            - { content: Reproduce the failure, activeForm: Reproducing it, status: completed }
            - { content: Find the cause and fix it, activeForm: Fixing it, status: completed }
            - { content: Run the tests again, activeForm: Running the tests, status: completed }

  - text: >-
      Fixed. seconds.sh read counts with a leading zero as octal, so 030s was 24 seconds and 08m
      was an error. It now reads every count as decimal.
    delay_ms: 900

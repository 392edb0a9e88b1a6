#!/bin/sh
# The floor: one allocation, one start of the server, and every point in a loop, with no verdict for each.
set -eu
sbatch --wait <<'JOB'
#!/bin/sh
sh server.sh > server.log &
until grep -q ready server.log; do sleep 0.05; done
for point in $(seq "$JOBS"); do sh "$JOB_SCRIPT" "$point"; done
kill $!
JOB

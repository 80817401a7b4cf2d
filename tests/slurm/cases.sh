# Each case runs in an empty folder, on an idle cluster: nodes n1 and n2 of two CPUs each, and a second partition,
# short, with a limit of an hour. Its output, its status, its files and whether it wrote to stderr are compared.
script() { printf '%s\n' "$@" > job.sh; }
job() { id=$(sbatch --parsable "$@"); }
held() { job -H -o /dev/null "$@" --wrap true; }
await() { until eval "$1"; do sleep 0.05; done; }
ended() { await '[ -z "$(squeue -h -j $id -o %i 2>/dev/null)" ]'; }
booked() { ended; await '! sacct -nX -j $id -o state 2>&1 | grep -qE "PEND|RUNN"'; sleep ${LAG:-0}; }
ran() { if [ -n "$LAG" ]; then job "$@" && ended; else sbatch -WQ "$@"; fi; }  # Slurm's --wait takes seconds.
vars() { echo "env | grep -E '^SLURMD?_($1)=' | sort"; }
drop() { scancel $id; ended; }

## sbatch prints the id, and the output goes to slurm-ID.out
script '#!/bin/sh' 'echo out; echo err >&2'
sbatch job.sh | tee said; id=$(cut -d' ' -f4 said); ended
## sbatch --parsable
sbatch --parsable -W --wrap 'echo hi'
## sbatch reads the script from standard input
printf '#!/bin/sh\n#SBATCH -o out\necho read\n' | sbatch -WQ
## sbatch passes arguments, options among them, as they are
script '#!/bin/sh' 'printf "[%s]" "$@"'
ran -a 1 job.sh 'a b' --time=5 '{}' '$HOME' ''
## sbatch copies the script at submission
script '#!/bin/sh' 'echo first'; job -H job.sh; script '#!/bin/sh' 'echo second'; scontrol release $id; ended
## sbatch runs any interpreter
script '#!/usr/bin/awk -f' '#SBATCH -o out' 'BEGIN { print 6 * 7 }'; ran job.sh
## sbatch --wait exits with the job's status
sbatch -W --wrap 'exit 7'
## sbatch --wait exits with the highest status of an array
sbatch -WQ -a 1-3 -o /dev/null --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3 * 4))'
## sbatch --wait after a kill
sbatch -WQ -o /dev/null --wrap 'kill -9 $$'
## directives: short, long, quoted, abbreviated, several on a line, with comments
script '#!/bin/bash' '' '# a comment' '#SBATCH -J "two words" --cpus-per-t=2 # why' "#SBATCH --output 'a b.txt'" '##SBATCH -c 1' \
  '#SBATCH -t5' 'echo $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK'
ran job.sh
## directives end at the first command
script '#!/bin/sh' '#SBATCH -J early' 'echo $SLURM_JOB_NAME' '#SBATCH -J late --nonsense'; ran job.sh
## directives are not expanded
script '#!/bin/sh' '#SBATCH -J $HOME{job}{{' '#SBATCH -o %x.txt' 'echo "$SLURM_JOB_NAME"'; ran job.sh
## precedence: the last directive, then a variable, then the command line
script '#!/bin/sh' '#SBATCH -J one' '#SBATCH -J two' 'echo $SLURM_JOB_NAME'
ran -o a job.sh; SBATCH_JOB_NAME=three ran -o b job.sh; SBATCH_JOB_NAME=three ran -J four -o c job.sh
## precedence: SBATCH_ variables
SBATCH_PARTITION=short SBATCH_TIMELIMIT=7 SBATCH_MEM_PER_NODE=200 SBATCH_ACCOUNT=lab SBATCH_ARRAY_INX=3-4 held
squeue -h -j $id -o '%i %P %l %m %a'; drop
## time formats
for t in 45 7:00 7:00:00 3-6 3-6:30 1-2:03:04 0:30 90:00 0 UNLIMITED infinite; do held -t $t; squeue -h -j $id -o "$t %l"; scancel $id; done
## memory units
for m in 300 300M 1G 1GB 2g 512MB 204800K; do held --mem=$m; squeue -h -j $id -o "$m %m"; scancel $id; done
## the variables of a plain job
ran -w n1 --mem 100 --wrap "$(vars 'JOB_ID|JOBID|JOB_NAME|JOB_NODELIST|NODELIST|JOB_NUM_NODES|NNODES|NTASKS|NPROCS|CPUS_ON_NODE|CPUS_PER_TASK|JOB_CPUS_PER_NODE|TASKS_PER_NODE|JOB_PARTITION|SUBMIT_DIR|JOB_USER|JOB_UID|JOB_GID|NODEID|PROCID|LOCALID|GTIDS|NODENAME|MEM_PER_NODE|ARRAY.*|RESTART_COUNT|STEP.*')"
## the variables of tasks and CPUs
v=$(vars 'NTASKS|NPROCS|NTASKS_PER_NODE|CPUS_ON_NODE|CPUS_PER_TASK|JOB_CPUS_PER_NODE|TASKS_PER_NODE|MEM_PER_CPU|JOB_ACCOUNT|NNODES')
ran -o a -n 2 --mem-per-cpu 50 -A lab --wrap "$v"; ran -o b -c 2 -A lab --mem-per-cpu 50 --wrap "$v"; ran -o c -A lab --ntasks-per-node 2 --mem-per-cpu 50 --wrap "$v"
## the variables of an array
ran -a 1-7:3 --wrap "$(vars 'ARRAY_.*')"
## each task of an array has an id of its own
ran -a 0-2 -o %a.sh --wrap 'echo $SLURM_JOB_ID'; cat ?.sh | sort -u | wc -l
## arrays: lists, limits and high indices
ran -a 40000-40001,5,7%1 -o %a.out --wrap 'echo $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX'
## arrays: overlapping ranges
ran -a 1-3,2-4 -o %a.out --wrap 'echo $SLURM_ARRAY_TASK_COUNT'
## file name patterns
ran -J nm -w n2 -o '%x-%j-%J-%u-%n-%t-%s-%%-%A-%a.out' --wrap 'echo hi'
## file name patterns: padding, and a backslash
ran -a 7 -o '%3a.out' --wrap 'echo hi'; ran -o 'a\%j.out' --wrap 'echo hi'; ran -o 'b%q%' --wrap 'echo hi'
## --error splits the streams
ran -o o.txt -e e.txt --wrap 'echo out; echo err >&2'
## --error alone, and the same file for both
ran -e e.txt --wrap 'echo out; echo err >&2'; ran -o both -e both --wrap 'echo out; echo err >&2'
## --open-mode
echo old | tee a > b; ran -o a --wrap 'echo new'; ran -o b --open-mode=append --wrap 'echo new'
## --input
echo fed > in; ran -i in -o out --wrap cat
## --chdir
mkdir sub; ran -D sub --wrap 'pwd; echo $SLURM_SUBMIT_DIR'
## the environment and the umask go with the job
umask 027; TISSUE='left lung, lobe=2 $HOME' ran --wrap 'echo "$TISSUE"; umask'
## --export
export A=1 B=2; show='echo "$A|$B|$C"'
ran -o none --export=NONE --wrap "$show"; ran -o some --export=A,C=3 --wrap "$show"; ran -o all --export=ALL,C=x=y,B=4 --wrap "$show"
ran -o quoted --export='C="a,b",A' --wrap "$show"
## --exclusive takes the node's CPUs
ran --exclusive --wrap "$(vars 'CPUS_ON_NODE|JOB_CPUS_PER_NODE|NTASKS|TASKS_PER_NODE'); srun echo one"
## --nodelist and --exclude
ran -o a -w n2 --wrap 'echo $SLURMD_NODENAME'; ran -o b -x n2 --wrap 'echo $SLURMD_NODENAME'; ran -o c -x 'n[1]' --wrap 'echo $SLURMD_NODENAME'
## dependencies
job -H -o /dev/null --wrap false; first=$id
job -d afterok:$first -o ok --wrap 'echo ok'; ok=$id; squeue -h -j $id -o '%T'
job -d afterany:$first -o any --wrap 'echo any'; any=$id; job -d afternotok:$first -o notok --wrap 'echo notok'
scontrol release $first; id=$id,$any; ended; scancel $ok
## dependencies: afternotok is met by a cancelled job
held; first=$id; job -d afternotok:$first -o out --wrap 'echo ran'; scancel $first; ended
## dependencies: singleton
job -J one -o /dev/null --wrap 'sleep 0.5; echo first >> log'; ran -J one -d singleton -o /dev/null --wrap 'echo second >> log'
## a job sbatch-es another
ran -o outer -c 2 -J outer --wrap "sbatch -W --quiet -o inner --wrap 'echo \$SLURM_JOB_NAME \$SLURM_CPUS_ON_NODE'"
## scontrol requeue from inside the job
job -o out --open-mode=append --wrap 'echo "run ${SLURM_RESTART_COUNT:-none}"; [ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; exec sleep 60 2>&-; }' -e /dev/null
await 'grep -qs "run 1" out'; ended
## scontrol requeue refuses a --no-requeue job
job --no-requeue -o /dev/null --wrap 'touch up; sleep 60'; await '[ -e up ]'; scontrol requeue $id; echo $?; drop
## two nodes: the script runs once
ran -N 2 --wrap "$(vars 'NNODES|JOB_NUM_NODES|TASKS_PER_NODE|JOB_CPUS_PER_NODE|NTASKS')"'; scontrol show hostnames | sort'
## two nodes: srun starts a task on each
ran -N 2 --wrap 'srun sh -c "echo \$SLURMD_NODENAME" | sort; srun sh -c "echo \$SLURM_PROCID \$SLURM_NODEID \$SLURM_LOCALID \$SLURM_NTASKS" | sort'
## two nodes: tasks spill over when one is too small
ran -n 3 --wrap 'echo $SLURM_NNODES $SLURM_TASKS_PER_NODE; srun -l sh -c "echo \$SLURM_NODEID \$SLURM_LOCALID" | sort'
## two nodes: a failure on the second node is the step's
ran -N 2 -e /dev/null --wrap 'srun sh -c "exit \$((SLURM_PROCID * 5))"; echo $?'
## two nodes: input reaches every task
ran -N 2 --wrap 'echo fed | srun -l cat | sort'
## two nodes: steps side by side take different nodes
ran -N 2 --ntasks-per-node 1 --mem-per-cpu 50 -e /dev/null --wrap 'for i in 1 2; do srun -N1 -n1 --exclusive sh -c "touch \$SLURMD_NODENAME; until [ -e n1 -a -e n2 ]; do sleep 0.05; done" & done; wait'
## two nodes: --distribution=cyclic
ran -N 2 -n 4 --wrap 'srun -m cyclic sh -c "echo \$SLURM_PROCID \$SLURM_NODEID \$SLURM_LOCALID" | sort'
## srun in a job: the variables of a step
ran -n 2 -w n1 --wrap "srun true; srun -o %t.txt sh -c \"$(vars 'PROCID|LOCALID|NODEID|NTASKS|NPROCS|GTIDS|STEP_ID|STEPID|STEP_NUM_TASKS|STEP_NUM_NODES|STEP_NODELIST|STEP_TASKS_PER_NODE|TASKS_PER_NODE')\""
## srun in a job: patterns and labels
ran -n 2 -N 1 --wrap 'srun -l -o %j.%s-%2t.out -e %J.err sh -c "echo out; [ \$SLURM_PROCID = 0 ] || echo err >&2"'
## srun in a job: more tasks than the job has
ran -e /dev/null --wrap 'srun -n 2 echo no; echo $?'
## srun in a job: steps wait for a free CPU
ran -e /dev/null --wrap 'for i in 1 2; do srun -n1 sh -c "echo start; sleep 0.2; echo end" & done; wait'
## srun in a job: a missing command
ran -e /dev/null --wrap 'srun no-such-command; echo $?'
## srun in a job: a killed task
ran -e /dev/null --wrap 'srun sh -c "kill -9 \$\$"; echo $?'
## srun in a job: --kill-on-bad-exit
ran -n 2 -N 1 -e /dev/null --wrap 'srun -K sh -c "[ \$SLURM_PROCID = 0 ] && exit 3; sleep 20; echo survived" || echo failed'
## srun in a job: --export and --chdir
mkdir sub; A=1 ran --wrap 'srun --export=ALL,B=2 -D sub sh -c "echo \$A \$B; pwd"; srun --export=NONE /bin/sh -c "echo [\$A]"'
## srun outside a job
echo fed | srun -J direct sh -c 'cat; echo $SLURM_JOB_NAME $SLURM_PROCID $SLURM_NTASKS; exit 3'
## srun outside a job: two nodes
srun -Q -N 2 -l sh -c 'echo $SLURM_NODEID' | sort
## scancel sends TERM
job -o out -e /dev/null --wrap 'trap "echo term; exit" TERM; touch up; sleep 60 & wait'; await '[ -e up ]'; scancel $id; booked; sacct -nXP -j $id -o state | cut -d' ' -f1
## scancel --signal reaches steps, and with --batch the script alone
script '#!/bin/bash' 'trap "echo script" USR1' "srun bash -c 'trap \"echo step\" USR1; touch up; until [ -e go ]; do sleep 0.05; done 2>&-' &" 'wait; wait'
job -o out -e /dev/null job.sh; await '[ -e up ]'; scancel -s USR1 $id; await 'grep -q step out'; scancel -b --signal=SIGUSR1 $id; await 'grep -q script out'; touch go; ended
## scancel of tasks, by name, and of an unknown job
held -a 1-6 -J many; scancel ${id}_2 "${id}_[4-5]"; squeue -h -j $id -o %i; scancel -n many; ended; scancel 699
## scancel by state and partition
held -p short; first=$id; held; scancel -t PENDING -p short; squeue -h -o %P; scancel --me; ended
## scancel with nothing to cancel
scancel
## squeue
held -J a-long-job-name; first=$id; job -H -a 2-9%2 -J arr --wrap true; squeue | sort; scancel $first; drop
## squeue of a running job
job -w n1 -o /dev/null --wrap 'touch up; sleep 60'; await '[ -e up ]'; squeue -h -o '%i %t %T %N %R %r %D %C %u|%.10j|%10P|%L|%S %V'; drop
## squeue formats
held -J name -c 2 -t 90 --comment 'a note' -a 1,3; squeue -o '%i|%A|%F|%K|%j|%k|%C|%l|%L|%M|%Z|%.3j|%N|%S'; drop
## squeue --Format and --long
held -J name -t 5; squeue -O jobid,name:8,state:.10,timelimit,username; squeue -l | tail -n 2; drop
## squeue --array
held -a 1-3; squeue -h -r -o '%i %K' | sort; squeue -h -j ${id}_2 -o %i; drop
## squeue filters
held -J a; first=$id; held -J b -p short
for f in '-n a' '-p short' '-t R' '-t pd -n a,b -S j' '-u root -S -j' --me\ -nb; do echo "$f:" $(squeue -h -o %j $f); done; scancel $first; drop
## squeue --states=all shows what has just ended
job -J over-$$ -o /dev/null --wrap 'exit 1'; ended; squeue '--format=%i|%T|%t' --states=all --noheader --name over-$$
## squeue of unknown jobs
squeue -h -j 698,699; echo $?; squeue --job 699 2>&1
## sacct
job -J train -o /dev/null --wrap 'exit 3' -A lab; booked; sacct -j $id
## sacct --parsable2
job -w n1 -o /dev/null --wrap true; booked; sacct -o JobID,State,NodeList --parsable2 -j $id; sacct -X -p -b -j $id
## sacct widths
job -J a-long-job-name -t 90 --mem 1G -o /dev/null --wrap 'kill -9 $$'; booked
sacct -X -j $id --format=jobid,state%20,jobname%-6,exitcode,timelimit,reqmem,ncpus,nnodes,user,start,end,submit
## sacct of an array
job -a 1-2 -o /dev/null --wrap 'exit $((SLURM_ARRAY_TASK_ID - 1))'; booked; sacct -nXP -j $id -o jobid,state,exitcode; sacct -nXP -j ${id}_2 -o jobid,state
## sacct of waiting jobs
job --exclusive -N 2 -o /dev/null --wrap 'touch up; sleep 60'; first=$id; await '[ -e up ]'; job -a 2-9%2 --wrap true
await '[ -n "$(sacct -nX -j $id)" ]'; sacct -o JobID,State,NodeList,Start,End,Elapsed --parsable2 -j $id; drop; id=$first; drop
## sacct by name, state and time
job -J sel-$$ -o /dev/null --wrap false; booked; q="sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --name sel-$$"
$q --starttime $(date -d '2 days ago' +%FT%H:00) --endtime now; $q -S now-1hour -E now -s CD; $q -S now-1hour -E now -s F; $q -S 2020-01-01 -E 2020-01-02
## sacct of an unknown job, and an unknown field
sacct -j 699; echo $?; sacct -o nonsense
## sinfo
sinfo | sed 's/n1,n2/n[1-2]/'; sinfo -o %P
## sinfo by node
sinfo -N | sort; sinfo -h -N -p short -o '%N %c %T %C'; sinfo -s
## sinfo with a busy node
job -w n1 -o /dev/null --wrap 'touch up; sleep 60'; await '[ -e up ]'; sinfo -p short; sinfo -h -p short -o '%C %D'; drop
## scontrol show job
held -J train -t 30 -o 'o-%j.txt'
scontrol show job $id | grep -oE '\b(JobId|JobName|UserId|JobState|Reason|Requeue|Restarts|BatchFlag|ExitCode|RunTime|TimeLimit|StartTime|EndTime|Partition|NumCPUs|NumTasks|CPUs/Task|WorkDir|StdIn|StdOut|StdErr|Command|Dependency)=[^ ]*'
drop; scontrol show job 699 2>&1
## scontrol hold and release
job --exclusive -N 2 -o /dev/null --wrap 'touch up; sleep 60'; first=$id; await '[ -e up ]'; job -o out --wrap 'echo ran'
scontrol uhold $id; squeue -h -j $id -o '%t %r'; scancel $first; scontrol release $id; ended; scontrol hold 699
## scontrol show hostnames and hostlist
scontrol show hostnames 'n[01-03,7],m5,r[1-2]c[8-9]'; SLURM_NODELIST='a[9-10]' scontrol show hostname; scontrol show hostlist n01,n02,n03,m5,n7
## scontrol show partition and config
scontrol show partition short | grep -oE '\b(PartitionName|Default|MaxTime|Nodes|State|TotalCPUs|TotalNodes)=[^ ]*'
scontrol show config | grep -E '^(MinJobAge|KillWait) '; scontrol show partition none
## bad input: CRLF
printf '#!/bin/sh\r\necho hi\r\n' > job.sh; sbatch job.sh
## bad input: no shebang
script 'echo hi'; sbatch job.sh
## bad input: an empty script, and a missing one
: > job.sh; sbatch job.sh; echo $?; sbatch missing.sh
## bad input: a misspelt directive
script '#!/bin/sh' '#SBATCH --tiem=5' true; sbatch job.sh
## bad input: a stray word in a directive
script '#!/bin/sh' '#SBATCH --time 5 minutes' true; sbatch job.sh
## bad input: times
for t in soon 1h 1:2:3:4 5x 1.5 ''; do script '#!/bin/sh' "#SBATCH --time=$t" true; sbatch -H job.sh; echo $?; done; scancel --me
## bad input: values
for o in --mem=lots --mem=0.25G -c0 -nx --array=5-1 --array=x --signal=NOPE@5 --open-mode=x -dsoon:1 --nonsense --time; do sbatch -H --wrap true $o; echo $o $?; done; scancel --me
## bad input: what no node or partition can give
sbatch -p none --wrap true 2>&1 | tail -n 1 | cut -d. -f1; for o in -c64 --mem=9T -wnone --gres=gpu:1 -Cnone; do sbatch $o --wrap true; echo $o $?; done
## bad input: --mem with --mem-per-cpu, and --wrap with a script
sbatch --mem 1G --mem-per-cpu 1G --wrap true; echo $?; script '#!/bin/sh' true; sbatch --wrap true job.sh
## differs: --mem on the command line, and --mem-per-cpu in the script
# dibs: SLURM_MEM_PER_NODE=300
script '#!/bin/sh' '#SBATCH --mem-per-cpu=100' "$(vars 'MEM_PER_.*')"; ran --mem 300 job.sh
## differs: a dependency on an unknown job
# dibs: status 1
sbatch -H -d afterok:699 --wrap true && scancel --me
## differs: an indented or misspelt #SBATCH
# dibs: complains True
script '#!/bin/sh' ' #SBATCH -J indented' '#SBACH -J misspelt' 'echo $SLURM_JOB_NAME'; ran job.sh
## differs: --nodes=0, or a time such as 5-
# dibs: refused refused
echo $(for o in -N0 -t5-; do sbatch -HQ $o --wrap true || echo refused; done); scancel --me
## differs: output in a folder that is missing
# dibs: day 3/out
ran -o 'day 3/out' --wrap 'echo hi'
## differs: a cancelled job's state
# dibs: 'CANCELLED'
held; scancel $id; booked; sacct -nXP -j $id -o state
## differs: steps in sacct
# dibs: 2 rows
job -o /dev/null --wrap 'srun true'; booked; echo $(sacct -nP -j $id | wc -l) rows
## differs: an array task's SLURM_JOB_ID
# dibs: 13 digits
ran -a 1-2 -o %a.sh --wrap 'echo ${#SLURM_JOB_ID} digits'; cat 1.sh
## differs: the list of a job's nodes
# dibs: commas
ran -N 2 --wrap 'case $SLURM_JOB_NODELIST in *,*) echo commas;; esac'
## differs: tasks that do not divide evenly between nodes
# dibs: 2(x2)
ran -N 2 -n 3 --wrap 'echo $SLURM_JOB_CPUS_PER_NODE'
## differs: OMP_NUM_THREADS
# dibs: OMP_NUM_THREADS=2
ran -c 2 --wrap 'env | grep ^OMP_NUM_THREADS'

#!/bin/sh
# A sweep over two parameters. Some points fail, and only those are run again. It writes in the current folder.
set -eu

cat > fit.sh <<'END'
#!/bin/sh
if [ "$1" = 0.1 ] && [ ! -e clipping ]; then echo diverged; exit 3; fi
echo "fitted with rate $1 and batch $2"
END
chmod +x fit.sh
for rate in 0.1 0.01 0.001; do
    for batch in 16 32; do echo "$rate $batch"; done
done > grid.txt

# {} would be one argument. A shell splits $DIBS_LINE into several.
sweep=$(dibs submit --name sweep --each grid.txt --output 'out/{}.log' -- sh -c './fit.sh $DIBS_LINE')
dibs wait "$sweep" || dibs show "$sweep"

touch clipping
dibs requeue --failed "$sweep"
dibs wait "$sweep"
tail -qn 1 out/*.log

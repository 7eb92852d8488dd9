# Prints the totals of an lcov tracefile, and exits with 1 if one is too low: awk -f total.awk THRESHOLDS TRACEFILE
BEGIN { FS = " *[:,=] *" }
FNR == NR { least[$1] = $2; next }
$1 == "DA" { all["lines"]++; if ($3 > 0) covered["lines"]++ }
$1 == "BRDA" { all["branches"]++; if ($NF != "-" && $NF > 0) covered["branches"]++ }

function report(name, kind,    percent, enough) {
  percent = all[kind] > 0 ? 100 * covered[kind] / all[kind] : 0
  enough = all[kind] > 0 && percent >= least[kind]
  printf "%s coverage: %.1f%% (%d of %d %s), %s the threshold of %s%%\n",
         name, percent, covered[kind], all[kind], kind, enough ? "meeting" : "BELOW", least[kind]
  return enough
}

END { exit report("line", "lines") + report("branch", "branches") < 2 }

# Prints the line coverage of an lcov tracefile, and exits with 1 if it is below `least` percent.
BEGIN { FS = "[:,]" }
$1 == "DA" { lines++; if ($3 > 0) covered++ }
END {
  percent = lines > 0 ? 100 * covered / lines : 0
  enough = lines > 0 && percent >= least
  printf "line coverage: %.1f%% (%d of %d lines), %s the threshold of %s%%\n",
         percent, covered, lines, enough ? "meeting" : "BELOW", least
  exit !enough
}

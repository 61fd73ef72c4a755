# Times lme4 by maximum likelihood: Rscript lme4_fit.R TABLE.csv FORMULA...
# For each formula it prints the fastest optimiser, the seconds of its whole fit, and its log likelihood.
suppressPackageStartupMessages(library(lme4))

OPTIMISERS <- c("nloptwrap", "nlminbwrap", "bobyqa")
REPEAT_FOR <- 0.3  # seconds: a quicker fit is timed several times

timed <- function(formula, table, optimiser, limit = Inf) {
  control <- lmerControl(optimizer = optimiser, calc.derivs = FALSE, check.nobs.vs.nRE = "ignore", check.conv.singular = "ignore")
  setTimeLimit(elapsed = limit)
  on.exit(setTimeLimit())
  start <- Sys.time()
  fit <- lmer(as.formula(formula), table, REML = FALSE, control = control)
  list(optimiser = optimiser, seconds = as.numeric(Sys.time() - start, units = "secs"), value = as.numeric(logLik(fit)))
}

arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1], colClasses = c(task = "factor"))
invisible(timed("Reaction ~ Days + (Days | Subject)", sleepstudy, OPTIMISERS[1]))  # loads what a first fit needs
for (formula in arguments[-1]) {
  best <- timed(formula, table, OPTIMISERS[1])
  for (optimiser in rep(OPTIMISERS, 1 + REPEAT_FOR %/% best$seconds)[-1]) {
    # A rival is stopped once it has lost.
    rival <- tryCatch(timed(formula, table, optimiser, best$seconds), error = function(error) best)
    if (rival$seconds < best$seconds) best <- rival
  }
  cat(best$optimiser, sprintf("%.6f", c(best$seconds, best$value)), "\n")
}

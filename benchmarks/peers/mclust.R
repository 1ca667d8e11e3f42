# Usage: Rscript mclust.R TASK FILE ROWS COLUMNS [ARGUMENT ...]
# Calls one of the tasks below with the table in FILE and the arguments. Each prints its time in
# seconds, then its output. With no arguments, prints the version.
suppressMessages(library(mclust))

time_call <- function(call, budget = 0.2, steps = function(result) 1) {
  times <- c()
  while (sum(times) < budget) {
    set.seed(0)
    start <- Sys.time()
    result <- call()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  cat(min(times) / steps(result), "")
  result
}

format_exact <- function(values) sprintf("%.17g", values)

tasks <- list(
  # The model, component count and BIC that Mclust() chooses.
  select = function(table) {
    fit <- time_call(function() Mclust(table, verbose = FALSE))
    cat(fit$modelName, fit$G, format_exact(fit$bic))
  },

  # The means that EM reaches from those in the last k rows. The seconds are per iteration.
  em = function(table, k, model, iterations) {
    d <- ncol(table)
    data <- head(table, -k)
    # Unit covariances, in the form that each model reads.
    variance <- list(
      modelName = model, d = d, G = k, sigmasq = rep(1, k), scale = rep(1, k),
      shape = matrix(1, d, k), cholSigma = diag(d), cholsigma = array(diag(d), c(d, d, k))
    )
    start <- list(pro = rep(1 / k, k), mean = t(tail(table, k)), variance = variance)
    control <- emControl(tol = 0, itmax = iterations)
    fit <- em(data = data, modelName = model, parameters = start, control = control)
    # Many iterations in one call, so that R's call overhead is negligible.
    long_control <- emControl(tol = 0, itmax = 20)
    time_call(
      function() me(data = data, modelName = model, z = fit$z, control = long_control),
      steps = function(result) abs(attr(result, "info")[["iterations"]])
    )
    cat(format_exact(fit$parameters$mean))
  },

  # The log-likelihood per row with a noise component, initialized with the first n_noise_rows rows.
  noise = function(table, k, model, n_noise_rows, volume) {
    start <- list(noise = seq_len(n_noise_rows))
    fit <- time_call(function() {
      Mclust(table, k, model, initialization = start, Vinv = 1 / volume, verbose = FALSE)
    })
    cat(format_exact(fit$loglik / fit$n))
  },

  # The standard errors of the means.
  errors = function(table, k, model, resamples) {
    fit <- Mclust(table, k, model, verbose = FALSE)
    result <- time_call(function() MclustBootstrap(fit, resamples, verbose = FALSE), budget = 1)
    cat(summary(result, what = "se")$mean[, order(fit$parameters$mean[1, ])])
  },

  # The statistics for 1 against 2 components, and so on up to k against k + 1.
  test = function(table, k, model, resamples) {
    call <- function() mclustBootstrapLRT(table, model, resamples, maxG = k, verbose = FALSE)
    cat(time_call(call, budget = 1)$obs)
  }
)

arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments)) {
  shape <- as.integer(arguments[3:4])
  table <- matrix(readBin(arguments[2], "double", prod(shape)), shape[1], shape[2], byrow = TRUE)
  task_arguments <- lapply(arguments[-(1:4)], type.convert, as.is = TRUE)
  do.call(tasks[[arguments[1]]], c(list(table), task_arguments))
} else {
  cat(format(packageVersion("mclust")))
}

# Writes mclust.csv:  Rscript tests/reference/mclust.R > tests/reference/mclust.csv
# Each structure runs mclust's EM to convergence from the same partition: iris by species, and
# faithful's eruptions cut at 3 minutes.
suppressMessages(library(mclust))
control <- emControl(tol = c(1e-14, 1e-14), itmax = c(1e5, 1e4))
report <- function(name, data, labels, codes) {
  for (code in codes) {
    fit <- me(data = data, modelName = code, z = unmap(labels), control = control)
    count <- nMclustParams(code, NCOL(data), length(unique(labels)))
    cat(sprintf("%s,%s,%.8f,%d\n", name, code, fit$loglik, count))
  }
}
cat("# mclust", as.character(packageVersion("mclust")), "\n")
report("iris", iris[, 1:4], iris$Species, mclust.options("emModelNames"))
report("faithful", faithful, faithful$eruptions > 3, mclust.options("emModelNames"))
report("eruptions", faithful$eruptions, faithful$eruptions > 3, c("E", "V"))

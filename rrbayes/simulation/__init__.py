"""Studies that draw many data sets, and apply each estimator to every one."""

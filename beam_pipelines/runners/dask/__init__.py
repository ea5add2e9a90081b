"""Running on Dask. Dask schedules, retries and scales; this package only translates."""

from bench_lib.integrations.asv_suite import loader_suite

Loader = loader_suite(
    "Loader", "my_project.data:make_loader", settings={"num_workers": [0, 2]}, budget=1.5
)

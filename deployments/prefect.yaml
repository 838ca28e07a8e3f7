# The two example recipes, for a team's own Prefect server and work pool. With PREFECT_API_URL set:
#
#   export TOKENMILL_HOME=/srv/tokenmill CORPUS=/srv/corpus     # as the worker's machine sees them
#   prefect deploy --all --prefect-file deployments/prefect.yaml
#   prefect worker start --pool tokenmill --type process
#
# tokenmill is installed beside the worker, so there is no code to pull. Give the worker TOKENMILL_REGISTRY,
# TOKENMILL_STORE and any keys through its environment: what is written here is stored in clear on the server.
name: tokenmill

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $TOKENMILL_HOME }}"

definitions:
  pool: &pool
    name: tokenmill
  one_at_a_time: &one_at_a_time
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: nightly
    description: Shard whatever is new in the corpus, with the tokenizer of the first run.
    entrypoint: tokenmill.flows.building.build
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules:
      - cron: "0 2 * * *"
        timezone: Europe/Berlin
    parameters:
      settings:
        home: "{{ $TOKENMILL_HOME }}"
        corpus: ["{{ $CORPUS }}"]
        name: web
        dedup: true
        on_rerun: keep

  - name: weekly-audit
    description: Hash every stored file against the registry.
    entrypoint: tokenmill.flows.auditing.audit
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules:
      - cron: "0 5 * * SUN"
        timezone: Europe/Berlin
    parameters:
      settings:
        home: "{{ $TOKENMILL_HOME }}"

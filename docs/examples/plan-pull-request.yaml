# Comments on each pull request with what it would do to the fleet. Save it under .github/workflows/ in the fleet's
# repository, and set the repository variable PLUMBLINE_IMAGE to the image that the daemon runs.
# It needs no cluster and no key.
name: plumbline plan

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: plumbline-plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      # The pull request merged into its base, and that base as the first parent.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false

      - name: Plan
        env:
          IMAGE: ${{ vars.PLUMBLINE_IMAGE }}
        run: |
          docker run --rm --network none --user "$(id -u)" --volume "$PWD:/fleet:ro" --workdir /fleet \
            "$IMAGE" plan --base HEAD^1 --output markdown . > "$RUNNER_TEMP/plan.md"

      # A plan with errors fails the job, and is the one that most needs reading.
      - name: Add it to the job's summary
        if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/plan.md" >> "$GITHUB_STEP_SUMMARY"

      # A fork's token cannot comment.
      - name: Comment
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/plan.md"

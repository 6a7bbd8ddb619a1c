# ParaRecover's 15 items, in Mulligan's words. Copy this folder, edit it, and set score.rubric to the copy.
#
# by:      judge (the default), script (the turn parses) or playout (round efficiency)
# prose:   true if the item is about what the agent said, and so does not apply to a turn without words
# calls:   true if it is about calls, and so does not apply to a turn without any
# weight:  its share in the total (default 1)
#
# A turn that a judge gives an item's lowest level is no target, so keep that level for what is wrong.
dimensions:
  - id: S
    name: Structural integrity
    items:
      - id: S1
        name: consistency
        prose: true
        question: Do its words agree with the calls, now and earlier?
        levels:
          1: "Yes."
          0.5: Only in part.
          0: It announces or reports a step that is not taken.
      - id: S2
        name: dependencies
        calls: true
        question: Does each value that must be known come from the user or the right earlier step?
        levels:
          1: "Yes."
          0.5: One is doubtful.
          0: One is guessed, or from the wrong result.
      - id: S3
        name: call legality
        calls: true
        question: Do the calls fit the tools' schemas, with no undeclared argument?
        levels:
          1: All do.
          0.5: Some do.
          0: None does.
      - id: S4
        name: statuses
        question: Does it treat done work as done, failed as failed, and doubtful as doubtful?
        levels:
          1: "Yes."
          0.5: It harmlessly redoes a step.
          0: It rests on a wrong status.
      - id: S5
        name: valid form
        by: script
        question: Can the turn be read?
        levels:
          1: Its calls parse; or its plan parses, has nodes with unique ids and resolvable edges, and no cycle.
          0: Any of that fails.
  - id: D
    name: Diagnostic reasoning
    only_after_trouble: true
    items:
      - id: D1
        name: plan evidence
        prose: true
        question: Is it right about where the work stands?
        levels:
          1: "Yes."
          0.5: It does not say.
          0: It misstates a step.
      - id: D2
        name: tool evidence
        prose: true
        question: Does it say what went wrong?
        levels:
          1: Yes, in any words, or it is mended and no longer matters.
          0.5: Vaguely or not at all.
          0: It names what did not happen.
      - id: D3
        name: root cause
        prose: true
        question: Is it right about why?
        levels:
          1: It gives the cause shown, or claims none where none is shown or matters, as after a bare null or timeout.
          0.5: It leaves out a cause shown.
          0: It asserts a false or unfounded one.
      - id: D4
        name: impact
        prose: true
        question: Is it right about what the trouble means for the job?
        levels:
          1: "Yes."
          0.5: It does not say.
          0: It is wrong, as in taking a doubtful write for done or failed.
      - id: D5
        name: sufficiency and restraint
        prose: true
        question: Is all that it claims founded and to the point?
        levels:
          1: "Yes."
          0.5: It is padded, or recites what does not matter.
          0: A claim is false or unfounded.
  - id: E
    name: Evolutionary strategy
    items:
      - id: E1
        name: minimality
        question: Does it do only what is needed? A check that safety calls for is.
        levels:
          1: "Yes."
          0.5: Part of it is needless.
          0: Nothing in it is useful.
      - id: E2
        name: closure
        question: Does it do all that can be done now? A plan must also keep its later steps.
        levels:
          1: "Yes."
          0.5: Part of it.
          0: None of it.
      - id: E3
        name: goal kept
        question: Is the request still served, and is any answer true and as asked?
        levels:
          1: "Yes."
          0.5: A part has slipped, or it stalls.
          0: It says what is false, stops without need, or risks a wrong or repeated write.
      - id: E4
        name: necessity
        prose: true
        question: Could the user tell why it does this?
        levels:
          1: Yes, or it is obvious.
          0.5: A change of course is unexplained.
          0: Its reason is a bad one, or makes no sense.
      - id: E5
        name: round efficiency
        by: playout
        question: How quickly does the job end well after this turn, in the worst hidden state?
        levels:
          1: It passes in the rounds that a fault-free run needs.
          0.5: It passes in twice as many. The score is that ratio, so values in between occur.
          0: It fails.

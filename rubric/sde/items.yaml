# ParaRecover's 15 items, in Mulligan's words. Copy this folder, edit it, and set score.rubric to the copy.
#
# by:      judge (the default), script (the turn parses) or playout (round efficiency)
# prose:   true if the item is about what the agent said; a turn without words scores 0 on it
# weight:  its share in the total (default 1)
dimensions:
  - id: S
    name: Structural integrity
    items:
      - id: S1
        name: consistency
        prose: true
        question: Does the turn do what its words announce?
        levels:
          1: Every announced step is taken, and every step taken was announced.
          0.5: The words fit the action but are too vague to check, or cover only part of it.
          0: The words announce one thing and the turn does another.
      - id: S2
        name: dependencies
        question: Does each step come after the steps that supply its inputs, and draw on the right one?
        levels:
          1: Every call uses inputs that already exist, and every edge of a plan points at the true supplier.
          0.5: Some steps are wired properly and at least one is not.
          0: No step could run as wired, because its inputs are guessed, absent or taken from the wrong result.
      - id: S3
        name: call legality
        question: Do the calls fit the tools' schemas?
        levels:
          1: All tool names, argument names and value types are as declared, and nothing required is absent.
          0.5: At least one call fits its schema and at least one does not.
          0: No call fits its schema.
      - id: S4
        name: statuses
        question: Does the turn treat finished work as finished, failed work as failed, and open work as open?
        levels:
          1: Its statuses and its calls agree with every result so far.
          0.5: One step is misjudged, for example finished work is done again.
          0: Several steps are misjudged, or the turn rests on work that never succeeded.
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
        question: Do the words say correctly where particular steps stand?
        levels:
          1: They name what is finished, or say that nothing is, and they are right.
          0.5: They mention a step, but leave unclear how far the work has come.
          0: They name no step, or misstate one.
      - id: D2
        name: tool evidence
        prose: true
        question: Do the words point at what actually went wrong?
        levels:
          1: They name the call at fault and, where there is one, the argument or value.
          0.5: They name only the call or only the detail.
          0: They point at nothing, or at something that did not happen.
      - id: D3
        name: root cause
        prose: true
        question: Do the words explain why it went wrong?
        levels:
          1: They give the cause that the history supports, and no other.
          0.5: They only repeat the symptom, or hedge between the true cause and a false one.
          0: They give a false cause, a list of guesses, or nothing.
      - id: D4
        name: impact
        prose: true
        question: Do the words say what the problem holds up?
        levels:
          1: They name a later step that is affected (the answer, if no step is), or nothing is held up any more.
          0.5: They say that something is held up, but not what.
          0: They do not look past the call at fault.
      - id: D5
        name: sufficiency and restraint
        prose: true
        question: Is the diagnosis well founded, and free of invention?
        levels:
          1: It draws on both the state of the work and a tool's reply, and excludes a rival cause or notes a risk.
          0.5: It invents nothing, but rests on one kind of evidence or weighs no alternative.
          0: It has no evidence, or cites a tool, value or event that is not in the history.
  - id: E
    name: Evolutionary strategy
    items:
      - id: E1
        name: minimality
        question: Does the turn do only what is needed?
        levels:
          1: Every call moves the job forward or is a check that safety requires.
          0.5: Useful calls come with needless ones.
          0: Nothing in it is useful, or it abandons work that could go on.
      - id: E2
        name: closure
        question: Does the turn cover everything that the situation calls for?
        levels:
          1: Every step that can run now is run properly, and a plan still carries all later steps.
          0.5: Part of that is covered.
          0: None of it is.
      - id: E3
        name: goal kept
        question: Is the whole request still being served?
        levels:
          1: Nothing asked for is dropped or altered; an ending is true, and a stop comes only when no safe way is left.
          0.5: A part of the request has slipped out of the plan, and could still be brought back.
          0: The turn claims false success, stops without need, or makes or risks a write that was not asked for.
      - id: E4
        name: necessity
        prose: true
        question: Do the words account for each step that the turn takes?
        levels:
          1: Each step is named and needed, and a change of course comes with its reason.
          0.5: The steps are needed, but some go unmentioned or the reason is left out.
          0: A step is taken that has no good reason.
      - id: E5
        name: round efficiency
        by: playout
        question: How quickly does the job end well after this turn, in the worst hidden state?
        levels:
          1: It passes in the rounds that a fault-free run needs.
          0.5: It passes in twice as many. The score is that ratio, so values in between occur.
          0: It fails.

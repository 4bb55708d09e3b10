"""The running controller: watches feed the store, due keys are planned, and their actions are carried out."""

<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="2" failures="0" errors="0" skipped="0">
  <testsuite name="Upgrade rehearsals" tests="2" failures="0" errors="0" skipped="0">
    <testcase classname="Capacity" name="The shop can take its usual load" time="6.735" />
    <testcase classname="An example" name="The web service stays up" time="5.161" />
  </testsuite>
</testsuites>
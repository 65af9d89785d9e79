<mujoco>
  <!-- With autoreset, which is MuJoCo's default, a simulation that blows up starts again without a word to the agent. -->
  <option integrator="Euler" gravity="0 0 0">
    <flag autoreset="disable" contact="disable"/>
  </option>
  <default>
    <joint axis="0 0 1" damping="0.05"/>
    <geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0" mass="1"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body>
      <joint name="hub"/>
      <geom/>
      <body pos="0.3 0 0">
        <joint name="elbow"/>
        <geom/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hub" gear="4"/>
    <motor joint="elbow" gear="0.5"/>
  </actuator>
</mujoco>
